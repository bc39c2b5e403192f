// Loaded before the page is drawn, so that a chosen theme never flashes the other one first.
if (localStorage.theme) document.documentElement.style.colorScheme = localStorage.theme;

document.addEventListener("click", (event) => {
  if (!event.target.closest("[data-theme-switch]")) return;
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = localStorage.theme ? localStorage.theme === "dark" : systemIsDark;
  document.documentElement.style.colorScheme = localStorage.theme = isDark ? "light" : "dark";
  document.dispatchEvent(new Event("theme"));
});
