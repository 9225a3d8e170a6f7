"use strict";
// NESTFUL's own figures, and a task's sequences side by side. The page's script follows, and calls these.

function officialFigures(official) {
  const names = {
    f1_intent: "F1 intent", f1_slot: "F1 slot", partial_match: "Partial match", full_match: "Full match", win_rate: "Win rate",
  };
  const stages = [["before", "as written", "before"], ["after", "after repair", ""], ["confirmed", "with confirms", "ask"]];
  const figure = ([key, name]) => card(name, false, official.before[key] === null ? note("Needs --functions.")
    : el("div", { class: "bars" }, stages.map(([stage, label, tone]) => el("div", { class: "bar" },
      note(label), track(official[stage][key], tone), el("b", {}, official[stage][key].toFixed(3))))));
  return [el("h2", {}, `NESTFUL's own figures, on ${number(official.scored)} tasks`), Object.entries(names).map(figure)];
}

function sideBySide({ gold, gold_answer, reply, before, after, confirmed }) {
  const wrapped = (text) => text.split(/(?<=\()/).flatMap((piece) => [piece, el("wbr")]);
  const column = (title, lines, ...notes) => el("div", {}, el("h3", {}, title),
    el("div", { class: "calls" }, lines), notes.filter(Boolean).map((text) => el("p", { class: "note" }, text)));
  const prediction = (title, { calls, matched, partial_match, won, answer }) => {
    const line = (text, place) => matched.includes(place)
      ? el("div", { class: "matched" }, wrapped(`✓ ${text}`)) : el("div", {}, wrapped(`· ${text}`));
    return column(title, calls.length ? calls.map(line) : el("div", {}, reply || "(no calls)"),
      !calls.length && "NESTFUL reads no call in this.",
      `Partial match ${partial_match.toFixed(3)}`,
      won !== null && [badge(won ? "won" : "lost", won ? "valid" : "rejected"), answer]);
  };
  const offersMore = JSON.stringify(confirmed.calls) !== JSON.stringify(after.calls);
  return el("div", { class: "sides" },
    column("Gold", gold.map((text) => el("div", {}, wrapped(text))), before.won !== null && `Answer: ${JSON.stringify(gold_answer)}`),
    prediction("Prediction", before), prediction("After repair", after), offersMore && prediction("With confirms", confirmed));
}

