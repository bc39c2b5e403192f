// Draws the training monitor's charts with Plotly, in the page's own colours.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

// A dashed line across the chart.
function level(y) {
  const line = { color: colour("muted"), width: 1, dash: "dash" };
  return { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line };
}

function curves(chart) {
  const isShare = chart.format.endsWith("%");
  const values = chart.lines.flatMap((line) => line.y).filter((value) => value !== null);
  const most = values.reduce((a, b) => Math.max(a, b), 0);
  const flat = new Set(values).size < 2 ? { range: chart.range, rangemode: "tozero" } : {};
  return {
    traces: chart.lines.map((line) => ({
      mode: line.x.length > 60 ? "lines" : "lines+markers",
      x: line.x,
      y: line.y,
      customdata: line.labels,
      line: { color: colour(line.colour), width: line.apart ? 1.25 : 1.75, dash: line.apart ? "dot" : "solid" },
      marker: line.apart ? { symbol: "diamond", size: 8 } : { size: 4 },
      cliponaxis: false,
      hovertemplate: `<b>%{y:${chart.format}}</b> on ${line.name}<br>%{customdata}<extra></extra>`,
    })),
    x: { tickformat: ",d", dtick: chart.last < 8 ? 1 : undefined },
    y: isShare ? { range: [0, Math.min(1.02, Math.max(0.1, most * 1.1))], tickformat: "~%" } : flat,
  };
}

function draw(holder) {
  const chart = JSON.parse(holder.dataset.chart);
  const { traces, x, y } = curves(chart);
  const axis = { fixedrange: true, zeroline: false, automargin: true, gridcolor: colour("line") };
  const plot = holder.firstElementChild;
  const layout = {
    margin: { l: 8, r: 8, t: 10, b: 24 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hovermode: "closest",
    hoverdistance: -1,
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("text") } },
    showlegend: false,
    xaxis: { ...axis, showgrid: false, showline: true, linecolor: colour("edge"), ...x },
    yaxis: { ...axis, nticks: 5, ...y },
    shapes: [chart.forecast].filter(Number.isFinite).map(level),
  };
  Plotly.react(plot, traces, layout, { displayModeBar: false, responsive: true });
  plot.removeAllListeners("plotly_click");
  plot.on("plotly_click", ({ points: [point] }) => {
    const { links } = chart.lines[point.curveNumber];
    if (links) location = links[point.pointIndex];
  });
}

const drawAll = () => document.querySelectorAll("[data-chart]").forEach(draw);

// Plotly takes a second to load, so the page is drawn first.
await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
await new Promise((onload) => {
  const src = new URL("plotly/plotly.min.js", import.meta.url);
  document.head.append(Object.assign(document.createElement("script"), { src, onload }));
});
drawAll();
for (const type of ["htmx:afterSwap", "theme"]) document.addEventListener(type, drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
