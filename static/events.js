// Handlers sit on the document, so they outlive whatever htmx swaps.
export function on(type, selector, handle) {
  document.addEventListener(
    type,
    (event) => {
      const element = event.target.closest?.(selector);
      if (element) handle(element, event);
    },
    { capture: true },
  );
}

export const isTyping = ({ target }) => target.matches("textarea, select, [type=text], [type=search]");
