"use strict";
// Assembles the JSON views from the fragments and deltas that viewer/bodies.py describes.
const MAX_DEPTH = 64;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\s*\]|\{\s*\}|[[\]{},:]|\s+/gs;
let wireData;

function getWireData(element, dialect) {
  if (!wireData) {
    const [agents, ...fragments] = document.getElementById("wire-data").textContent.split("\n");
    wireData = { agents: JSON.parse(agents), fragments };
  }
  return wireData.agents[element.closest("[data-agent]").dataset.agent][dialect];
}

const joinFragments = (ids) => ids.map((id) => wireData.fragments[id]).join(",");

// JSON.parse would round long numbers.
function indentJson(text) {
  let depth = 0;
  const breakLine = () => (depth > MAX_DEPTH ? "" : `\n${"  ".repeat(depth)}`);
  return text.replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token.length > 1 || !token.trim()) return token.trim();
    if (token === ":") return ": ";
    return "}]".includes(token) ? breakLine() + token : token + breakLine();
  });
}

function assembleBody(bodies, bodyIndex) {
  if (typeof bodies[bodyIndex] === "string") return bodies[bodyIndex];
  const lists = [[], [], []];
  for (const body of bodies.slice(0, bodyIndex + 1).filter(Array.isArray)) {
    body.forEach(([length, ...changes], listIndex) => {
      const ids = lists[listIndex];
      ids.length = length;
      for (let index = 0; index < changes.length; index += 2) ids[changes[index]] = changes[index + 1];
    });
  }
  const [fields, tools, messages] = lists;
  const members = fields.map((id) => {
    const member = wireData.fragments[id];
    if (member === '"tools":[]') return `"tools":[${joinFragments(tools)}]`;
    return member === '"messages":[]' ? `"messages":[${joinFragments(messages)}]` : member;
  });
  return indentJson(`{${members}}`);
}

function showMessageJson(dialect) {
  for (const step of document.querySelectorAll("li[data-number]")) {
    const ids = getWireData(step, dialect).messages[step.dataset.number - 1];
    const block = step.querySelector(":scope > article > .as-json");
    block.textContent = typeof ids === "string" ? ids : indentJson(joinFragments(ids));
  }
}

// A body is in the document only while it is open, since all of them together are quadratic.
function toggleBody({ target: details }) {
  if (!details.matches(".body")) return;
  details.replaceChildren(details.firstElementChild);
  if (!details.open) return;
  details.append(document.getElementById("body-template").content.cloneNode(true));
  for (const section of details.querySelectorAll("[data-dialect]")) {
    const { bodies } = getWireData(details, section.dataset.dialect);
    section.querySelector("pre").textContent = assembleBody(bodies, Number(details.dataset.body));
  }
}
addEventListener("toggle", toggleBody, true);

