// Keeps a report's charts right on paper and in either colour scheme.
"use strict";

const isPrinting = () => document.body.classList.contains("printing");

function drawAndKeepFit(drawAll) {
  const afresh = () => {
    document.querySelectorAll(".js-plotly-plot").forEach((node) => Plotly.purge(node));
    drawAll();
  };
  for (const event of ["beforeprint", "afterprint"]) {
    addEventListener(event, () => {
      document.body.classList.toggle("printing", event === "beforeprint");
      afresh();
    });
  }
  matchMedia("(prefers-color-scheme: dark)").onchange = afresh;
  drawAll();
}
