// The simulation's data, what the reader has chosen of it, and its times: dates if the jobs have them.
"use strict";

const { start, end, date, delayLabels, setups } = pageData();
const unit = timeUnit(end - start);
const epoch = date && Date.parse(date);
const hue = (position) => colour(position ? "other" : "main");
const queueNames = [...new Set(setups.flatMap((setup) => setup.queues.map((queue) => queue.name)))];
const chosenQueues = () => (byId("queue").value ? [byId("queue").value] : queueNames);
const number = new Intl.NumberFormat("en").format;
const jobCount = (count) => `${number(count)} ${count === 1 ? "job" : "jobs"}`;

let period = null; // the stretch of time zoomed to, in seconds

// Plotly takes a date that is a number for local time, and one that is text as it stands.
const onAxis = (time) => (date ? new Date(epoch + time * 1000).toISOString().slice(0, -1).replace("T", " ") : time / unit.size);
const lengthOnAxis = (seconds) => (date ? seconds * 1000 : seconds / unit.size);
const timeAxis = () => (date ? { type: "date", title: { text: "UTC" } } : { title: { text: `${unit.name} from the start` } });

function fromAxis(value) {
  if (!date) return value * unit.size;
  const [day, time = "00:00"] = value.split(" ");
  return (Date.parse(`${day}T${time.includes(":") ? time : `${time}:00`}Z`) - epoch) / 1000;
}

function moment(time) {
  if (date) return `${onAxis(time).slice(0, end - start < 86400 ? 19 : 16)} UTC`;
  return `${unit.name.slice(0, -1)} ${number(time / unit.size)}`;
}
