"use strict";
// Each .plot holds its figure as JSON in an attribute, where no text can end a script.
const axis = (own) => ({
  gridcolor: "#eceef2",
  linecolor: "#d5d9e0",
  zeroline: false,
  automargin: true,
  exponentformat: "SI",
  ...own,
});

for (const plot of document.querySelectorAll(".plot")) {
  const { traces, layout } = JSON.parse(plot.dataset.figure);
  Plotly.newPlot(
    plot,
    traces,
    {
      ...layout,
      xaxis: axis({ ...layout.xaxis, showline: true, title: { ...layout.xaxis.title, standoff: 6 } }),
      yaxis: axis(layout.yaxis),
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5c6675" },
      hoverlabel: { namelength: -1, bgcolor: "#fff", bordercolor: "#d5d9e0" },
      margin: { l: 36, r: 8, t: 8, b: 36 },
      showlegend: false,
    },
    { responsive: true, displayModeBar: false },
  );
}
