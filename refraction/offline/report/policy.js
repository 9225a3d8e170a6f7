// What a policy would have stopped, and each finding in its conversation. The page's script follows, and calls these.

const EFFECT_TONES = { blocked: "rejected", held: "needs_input", repaired: "repaired", warned: "warning", "would ask": "warning" };
const OUTCOME_TEXTS = { succeeded: "the call had succeeded", failed: "the call had failed", no_result: "the call has no result" };

function policyCards(policy) {
  const all = (counts) => sum(Object.values(counts));
  const stopped = (row, end) => row.blocked[end] + row.held[end];
  const figure = (count, tone = "") => el("span", { class: count ? `count ${tone}` : "note" }, number(count));
  const figures = (row) => [figure(all(row.blocked)), figure(all(row.held)),
    figure(stopped(row, "succeeded"), "warning"), figure(stopped(row, "failed")), figure(stopped(row, "no_result"))];
  const headers = ["blocked", "held", "of these: succeeded", "failed", "no result"];
  const named = (name, message) => el("button", { class: "rule", onclick: () => filterBy("finding", name) },
    el("b", {}, name), message && note(` ${message}`));
  const rules = policy.rules.map((rule) =>
    [named(rule.name, rule.message), rule.calls === null ? "–" : number(rule.calls), ...figures(rule)]);
  const codes = policy.grounding.map((row) =>
    [named(row.code), ...figures(row), figure(all(row.repaired)), figure(all(row.warned))]);
  const share = (end, text) => `${number(stopped(policy, end))} of the ${number(policy.calls[end])} ${text}`;
  const isEnforced = policy.enforced > 0 && policy.enforced === all(policy.blocked) + all(policy.held);
  const enforced = policy.enforced && !isEnforced ? ` A guard really stopped ${number(policy.enforced)} of these.` : "";
  return [
    card(isEnforced ? "What the guard stopped" : "What the policy would have stopped", true,
      el("p", { id: "stopped" }, `${share("failed", "calls that failed")}, ${share("succeeded", "that succeeded")}, ` +
        `and ${share("no_result", "with no result")}.${enforced}`),
      rules.length && table(["rule", "calls", ...headers], rules)),
    card("Grounding", true, table(["code", ...headers, "repaired", "warned"], codes))];
}

function untrustedCard(found) {
  const share = (count, all, noun) => `${number(count)} of ${number(all)} ${noun} (${percent(count / (all || 1))})`;
  const asks = found.setting === "ask" ? "The policy asks" : "The policy's untrusted setting is off. Set to ask, it would ask";
  const rows = found.by_parameter.map((row) => [
    el("button", { class: "rule", onclick: () => filterBy("untrusted", parameterName(row)) }, el("b", {}, row.tool), " ", row.parameter),
    number(row.calls), number(row.conversations)]);
  return card("Untrusted values", true,
    el("p", { id: "untrusted" }, `${asks} about ${share(found.asked_calls, found.calls, "calls")}, in ` +
      `${share(found.asked_conversations, found.conversations, "conversations")}.`),
    rows.length && el("div", { class: "tall" }, table(["tool and parameter", "calls", "conversations"], rows)));
}

// The untrusted values that no policy has held, in the form of findings.
const unasked = ({ findings, untrusted }) => (untrusted || [])
  .filter(({ step }) => !findings.some((one) => one.step === step && one.kind === "untrusted"))
  .map(({ step, tool, parameter, value, source }) => ({
    step, tool, name: "untrusted-value", effect: "would ask",
    message: `${value} in ${parameter} came from ${source ? `the text of ${source}` : "nowhere that can be seen"}.`,
  }));

function highlighted(text, values) {
  const value = values.find((one) => text.includes(one));
  return value === undefined ? [text]
    : text.split(value).flatMap((piece, place) => [place > 0 && el("mark", {}, value), ...highlighted(piece, values)]);
}

function conversation(trace) {
  const FOLDED = 280;
  const entries = trace.conversation, findings = [...trace.findings, ...unasked(trace)];
  const values = (trace.untrusted || []).map(({ value }) => value.replace(/^"|("|\.{3})$/g, "")).filter((value) => value.length > 3);
  const said = (entry) => el("div", { class: "said" }, highlighted(entry.text, values));
  const finding = (one) => el("div", { class: `finding ${EFFECT_TONES[one.effect]}` },
    badge(one.effect, EFFECT_TONES[one.effect]), el("b", {}, one.name), one.outcome && note(` · ${OUTCOME_TEXTS[one.outcome]}`),
    el("div", {}, one.message));
  const about = (entry) => (entry.role === "call" ? findings.filter((one) => one.step === entry.step) : []);
  const body = (entry) => (entry.role === "unseen" ? "(an image, a file or stored messages)"
    : entry.text.length <= FOLDED || about(entry).length || values.some((value) => entry.text.includes(value)) ? said(entry)
      : el("details", {}, el("summary", {}, `${entry.text.slice(0, FOLDED / 2)}…`), said(entry)));
  const drawn = (entries || []).map((entry) => el("div", { class: `entry ${entry.role}` },
    note(entry.role === "call" ? `step ${entry.step}` : entry.role === "gap" ? "…" : entry.role),
    el("div", {}, body(entry), about(entry).map(finding))));
  const placed = new Set((entries || []).flatMap(about));
  const box = el("div", { class: "conversation", tabindex: 0 }, drawn);
  const goTo = (step) => {
    const target = drawn[(entries || []).findIndex((entry) => entry.role === "call" && entry.step === step)];
    if (target) box.scrollTop = target.offsetTop - box.clientHeight / 2;
  };
  const wanted = (one) => [one.name, ""].includes(selects.finding.value) &&
    [spaced(one.outcome || ""), ""].includes(selects["stopped call"].value);
  queueMicrotask(() => goTo((findings.find(wanted) || findings[0]).step)); // once it is on the page
  const jumps = [...placed].map((one) =>
    el("button", { class: "jump", onclick: () => goTo(one.step) }, badge(`step ${one.step}`, EFFECT_TONES[one.effect]), one.name));
  return el("div", {}, el("h3", {}, "Findings in the conversation"), el("div", { class: "legend" }, jumps), drawn.length && box,
    findings.filter((one) => !placed.has(one)).map((one) => [note(`step ${one.step}: ${one.tool}`), finding(one)]).flat());
}

