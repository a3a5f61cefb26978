// The message input. `getDestination` returns the channel and thread to send to.
import { postAction, el, createFilePicker } from "./dom.js";

export function createComposer(label, getDestination, getCommands) {
  let files = [], pendingUploads = Promise.resolve();
  const textarea = el("textarea", { rows: 1, placeholder: label, ariaLabel: label });
  const hints = el("div.hints"), attachmentRow = el("div.row");

  function renderHintsAndFiles() {
    const isTypingCommand = /^\/\w*$/.test(textarea.value);
    hints.replaceChildren(...getCommands().filter(entry => isTypingCommand && entry.command.startsWith(textarea.value)).map(entry =>
      el("div", {}, el("b", {}, entry.command), ` ${entry.usage_hint ?? ""} `, el("small", {}, entry.description))));
    attachmentRow.replaceChildren(...files.map(file =>
      el("button.chip", { type: "button", onclick: () => setAttachments(files.filter(other => other !== file)) }, `${file.name} ✕`)));
  }

  function setAttachments(attachments) {
    files = attachments;
    if (files.length && !textarea.value) textarea.value = "@Gradebot ";
    renderHintsAndFiles();
    textarea.focus();
  }

  function addUploads(uploaded) {
    pendingUploads = Promise.allSettled([pendingUploads, uploaded.then(added => setAttachments([...files, ...added]))]);
  }

  async function sendMessage(event) {
    event.preventDefault();
    await pendingUploads;
    if (!textarea.value.trim() && !files.length) return;
    postAction("type", { ...getDestination(), text: textarea.value.trim(), files: files.map(file => file.id) });
    textarea.value = "";
    setAttachments([]);
  }

  textarea.oninput = renderHintsAndFiles;
  // Enter also confirms a word in Japanese and Chinese input methods.
  textarea.onkeydown = event => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229) sendMessage(event);
  };
  return el("form.composer", { onsubmit: sendMessage }, hints, textarea,
    el("div.row", {}, createFilePicker("Attach files", true, addUploads), attachmentRow, el("button.primary", {}, "Send")));
}
