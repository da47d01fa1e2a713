"use strict";
const byId = (id) => document.getElementById(id);
const { models, items, alike, objective, id } = JSON.parse(byId("voting").dataset.ballot);
const KEY = `glotta-votes-${id}`;
const ROLES = { system: "System prompt", user: "Prompt", assistant: "Earlier answer", tool: "Tool" };
const KEYS = { 1: "first", ArrowLeft: "first", 2: "second", ArrowRight: "second", 0: "neither", Backspace: "undo" };
const percent = (share) => `${(100 * share).toFixed(1)}%`;

// A vote is the side that won, or null for neither.
let votes = [];
let isFinished = false;

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function load() {
  withStorage((storage) => (votes = JSON.parse(storage.getItem(KEY)) ?? []));
  show();
}

function record(newVotes) {
  votes = newVotes;
  isFinished = false;
  withStorage((storage) => storage.setItem(KEY, JSON.stringify(votes)));
  show();
  scrollTo(0, 0);
}

function show() {
  const isOver = isFinished || votes.length === items.length;
  byId("voting").hidden = isOver;
  byId("result").hidden = !isOver;
  isOver ? showResult() : showPair(items[votes.length]);
}

function showPair({ prompt, sides }) {
  byId("place").textContent = `${votes.length + 1} of ${items.length}`;
  Object.assign(byId("progress"), { max: items.length, value: votes.length });
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  byId("prompt").replaceChildren(
    ...prompt.flatMap(({ role, content, tool_calls }) => [
      element("h3", { textContent: ROLES[role] }),
      element("div", { className: "text", dir: "auto", textContent: content || JSON.stringify(tool_calls ?? "") }),
    ]),
  );
  sides.forEach(({ text, isCut }, side) => {
    byId(`answer${side + 1}`).textContent = text;
    byId(`note${side + 1}`).textContent = isCut ? "It had not ended at the length limit." : text ? "" : "It is empty.";
  });
  byId("undo").disabled = byId("finish").disabled = !votes.length;
}

// Each vote that has a winner, with the answers in the order of merit.
function decided() {
  return votes.flatMap((side, place) => {
    const item = items[place];
    return side === null ? [] : [{ ...item, chosen: item.sides[side], rejected: item.sides[1 - side] }];
  });
}

// Wilson's 95% interval.
function interval(wins, count) {
  const z = 1.959964;
  const margin = z * Math.sqrt((wins * (count - wins)) / count + (z * z) / 4);
  return [-margin, margin].map((shift) => Math.abs(wins + (z * z) / 2 + shift) / (count + z * z));
}

function showResult() {
  const contests = decided();
  let verdict = "No clear difference.";
  models.forEach((name, model) => {
    const wins = contests.filter(({ chosen }) => chosen.model === model).length;
    const [low, high] = interval(wins, contests.length);
    byId(`model${model}`).textContent = name;
    byId(`rate${model}`).textContent = contests.length ? percent(wins / contests.length) : "–";
    byId(`interval${model}`).textContent = contests.length
      ? `Won ${wins} of ${contests.length}. The 95% interval is ${percent(low)} to ${percent(high)}.`
      : "No vote had a winner.";
    if (low > 0.5) verdict = `\u2068${name}\u2069 is better.`;
  });
  byId("verdict").textContent = verdict;
  const saved = contests.filter(({ canTrain }) => canTrain).length;
  byId("counts").textContent = [
    `Judged: ${votes.length} of ${items.length}. With no difference: ${votes.length - contests.length}.`,
    alike ? `Not shown, since both models answered alike: ${alike}.` : "",
    `Saving writes ${saved} as preference pairs, which glotta trains on with objective: ${objective}.`,
    saved < contests.length ? `Left out, since an answer is empty or is no text: ${contests.length - saved}.` : "",
  ].join(" ");
  byId("save").disabled = !saved;
  byId("back").textContent = votes.length < items.length ? "Go on judging" : "Undo the last vote";
}

function save() {
  const said = ({ text }) => [{ role: "assistant", content: text }];
  const lines = decided()
    .filter(({ canTrain }) => canTrain)
    .map(({ prompt, tools, chosen, rejected }) => {
      const pair = { prompt, chosen: said(chosen), rejected: said(rejected), tools: tools ?? undefined };
      return `${JSON.stringify(pair)}\n`;
    });
  const href = URL.createObjectURL(new Blob(lines, { type: "application/x-ndjson" }));
  Object.assign(document.createElement("a"), { href, download: "preferences.jsonl" }).click();
}

const actions = {
  first: () => record([...votes, 0]),
  second: () => record([...votes, 1]),
  neither: () => record([...votes, null]),
  undo: () => record(votes.slice(0, -1)),
  finish: () => ((isFinished = true), show()),
  back: () => record(votes.slice(0, items.length - 1)),
  reset: () => confirm("Forget all votes?") && record([]),
  save,
};
for (const [name, action] of Object.entries(actions)) byId(name).addEventListener("click", action);

addEventListener("keydown", (event) => {
  // By its place on the keyboard too, since many layouts write other digits.
  const action = KEYS[event.key] ?? KEYS[event.code.replace(/^Digit/, "")];
  const isMeant = !(event.repeat || event.altKey || event.ctrlKey || event.metaKey || byId("voting").hidden);
  if (action && isMeant) {
    event.preventDefault();
    actions[action]();
  }
});
addEventListener("storage", load); // the page is open in another tab too
load();
