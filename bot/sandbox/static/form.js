// The open modal. Entered values survive a view update, as in Slack.
import { renderBlock } from "./blocks.js";
import { postAction, el } from "./dom.js";

const dialog = document.querySelector("dialog");
// Form state by user id, so that it survives switching users.
const forms = {};
let form = null;

addEventListener("keydown", event => event.key === "Escape" && !event.isComposing && form && postAction("close"));

export function showForm(userId, view, exampleFiles) {
  // showModal() would disable the user switcher too.
  for (const part of document.querySelectorAll("main, aside, #navigation")) part.inert = Boolean(view);
  if (!view) {
    form = forms[userId] = null;
    return dialog.close();
  }
  if (form?.view.hash === view.hash) return;
  if (forms[userId]?.view.id !== view.id) forms[userId] = { view, values: {}, errors: {}, fileNames: {}, exampleFiles, onAction: handleChange };
  form = forms[userId];
  Object.assign(form, { view, values: retainValues(form.values, form.view, view) });
  renderForm();
  if (!dialog.open) dialog.show();
}

// Slack keeps what was entered only where the new view has the same block id and action id.
function retainValues(values, oldView, newView) {
  const getActionId = (view, id) => {
    const block = view.blocks.find((block, index) => (block.block_id ?? String(index)) === id);
    return (block?.element ?? block?.accessory ?? block?.elements?.[0])?.action_id;
  };
  return Object.fromEntries(Object.entries(values).filter(([id]) => getActionId(oldView, id) === getActionId(newView, id)));
}

function handleChange(block, index, { action_id }) {
  // An upload can finish after its form has closed.
  if (!form) return;
  if (block.dispatch_action || block.type !== "input") postAction("change", { block_id: block.block_id ?? String(index), action_id, values: form.values });
  renderForm();
}

async function submitForm(event) {
  event.preventDefault();
  const submittedForm = form;
  submittedForm.errors = await postAction("submit", { values: submittedForm.values });
  if (form !== submittedForm) return;
  renderForm();
  dialog.querySelector(".error")?.scrollIntoView({ block: "nearest" });
}

function renderForm() {
  const { view } = form;
  const scrollTop = dialog.querySelector(".body")?.scrollTop ?? 0, focusedId = document.activeElement.id;
  const body = el("div.body", {}, view.blocks.map((block, index) => renderBlock(block, index, form)));
  dialog.replaceChildren(el("form", { onsubmit: submitForm },
    el("header", {}, view.title.text),
    body,
    el("footer", {},
      form.errors[""] && el("span.error", {}, form.errors[""]),
      el("button", { type: "button", onclick: () => postAction("close") }, view.close?.text ?? (view.submit ? "Cancel" : "Close")),
      view.submit && el("button.primary", {}, view.submit.text))));
  body.scrollTop = scrollTop;
  document.getElementById(focusedId)?.focus();
}
