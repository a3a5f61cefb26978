// Renders Block Kit. `surface.values` has the entered values by block id, and `surface.onAction` handles actions.
import { renderChart } from "./chart.js";
import { el, createFilePicker, uploadExample } from "./dom.js";

// Channels and users by id. app.js updates them from each snapshot.
export const lookup = { channels: {}, users: {} };
export const getUserName = id => ({ UGRADEBOT: "Gradebot", USLACK: "Sandbox", ...lookup.users })[id] ?? id;

const decodeEntities = text => text.replace(/&(amp|lt|gt);/g, (_, name) => ({ amp: "&", lt: "<", gt: ">" })[name]);

// As in Slack, text in angle brackets is markup, so missing escaping is visible on the page.
export function renderMrkdwn(text) {
  return text.split(/<([^<>]*)>/).map((part, index) => {
    if (index % 2 === 0) return decodeEntities(part);
    const [target, label] = decodeEntities(part).split("|");
    if (/^[@!#]/.test(target)) return el("span.mention", {}, `@${getUserName(target.slice(1))}`);
    return el("span.link", {}, label ?? target);
  });
}

const renderText = object => (object.type === "mrkdwn" ? renderMrkdwn(object.text) : decodeEntities(object.text));

function renderRichText(part) {
  const renderLeaf = leaf => leaf.type === "channel" ? el("span.mention", {}, `#${lookup.channels[leaf.channel_id]?.name}`) : el(leaf.style?.bold ? "b" : leaf.style?.italic ? "i" : leaf.style?.code ? "code" : "span", {}, leaf.text);
  return el(part.type === "rich_text_quote" ? "blockquote" : "div", {}, part.elements.map(renderLeaf));
}

function renderSelect(placeholder, options, value, onSelect) {
  const renderOption = option => el("option", { value: option.value }, renderText(option.text), option.description && ` · ${renderText(option.description)}`);
  const select = el("select", { onchange: () => onSelect(select.value) }, el("option", { value: "" }, placeholder), options.map(renderOption));
  select.value = value ?? "";
  return select;
}

let groupCount = 0;

function renderChoices(type, options, field, selected, onPick) {
  // Radio buttons that share a name are one group, even in different messages.
  const name = `group-${groupCount++}`;
  return el("div", { role: type === "radio" ? "radiogroup" : "group", ariaLabel: field.label }, options.map(({ value, text: label, description }, index) =>
    el("label.check", {},
      el("input", { type, name, id: `${field.id}-${index}`, checked: selected.includes(value), onchange: () => onPick(value) }),
      el("span", {}, renderText(label), description && el("small", {}, renderText(description))))));
}

const createOption = (value, name) => ({ value, text: { text: name } });

const ELEMENT_RENDERERS = {
  button: (element, field) =>
    el(`button.${element.style ?? "plain"}`, {
      type: "button",
      onclick: () => (!element.confirm || confirm(renderText(element.confirm.text))) && field.dispatch(),
    }, renderText(element.text)),

  static_select: (element, field) =>
    renderSelect(renderText(element.placeholder), element.options, field.value ?? element.initial_option?.value, field.set),

  multi_static_select(element, field) {
    const selected = field.value ?? (element.initial_options ?? []).map(option => option.value);
    const renderChip = value =>
      el("button.chip", { type: "button", title: "Remove", onclick: () => field.set(selected.filter(other => other !== value)) }, `${lookup.users[value] ?? value} ✕`);
    const unselected = element.options.filter(option => !selected.includes(option.value));
    return el("div.row", {}, selected.map(renderChip), renderSelect("Add…", unselected, "", value => field.set([...selected, value])));
  },

  conversations_select(element, field) {
    const options = Object.entries(lookup.channels).filter(([, channel]) => !channel.is_im).map(([id, { name }]) => createOption(id, `# ${name}`));
    return renderSelect("Choose…", options, field.value ?? element.initial_conversation, field.set);
  },

  multi_users_select(element, field) {
    const options = Object.entries(lookup.users).map(([id, name]) => createOption(id, name));
    return ELEMENT_RENDERERS.multi_static_select({ options, initial_options: (element.initial_users ?? []).map(id => createOption(id, id)) }, field);
  },

  timepicker: (element, field) =>
    el("input", { id: field.id, type: "time", value: field.value ?? element.initial_time, oninput: event => field.storeValue(event.target.value), onchange: field.dispatch }),

  checkboxes(element, field) {
    const selected = field.value ?? (element.initial_options ?? []).map(option => option.value);
    const toggle = value => field.set(selected.includes(value) ? selected.filter(other => other !== value) : [...selected, value]);
    return renderChoices("checkbox", element.options, field, selected, toggle);
  },

  radio_buttons: (element, field) => renderChoices("radio", element.options, field, [field.value ?? element.initial_option?.value], field.set),

  plain_text_input: (element, field) =>
    el(element.multiline ? "textarea" : "input", {
      id: field.id,
      value: field.value ?? element.initial_value ?? "",
      oninput: event => field.storeValue(event.target.value),
      onkeydown: event => {
        if (event.key !== "Enter" || !field.dispatches) return;
        event.preventDefault();
        field.dispatch();
      },
    }),

  file_input(element, field, surface) {
    const maxFiles = element.max_files ?? 10, selected = field.value ?? [];
    const addUploads = async uploaded => {
      const files = await uploaded;
      for (const file of files) surface.fileNames[file.id] = file.name;
      field.set([...field.getValue() ?? [], ...files.map(file => file.id)]);
    };
    const renderChip = id =>
      el("button.chip", { type: "button", title: "Remove", onclick: () => field.set(selected.filter(other => other !== id)) }, `${surface.fileNames[id]} ✕`);
    const renderExample = name => el("button.text", { type: "button", onclick: () => addUploads(Promise.all([uploadExample(name)])) }, name);
    return el("div.row", {}, selected.map(renderChip),
      selected.length < maxFiles && [createFilePicker(maxFiles > 1 ? "Upload files" : "Upload a file", maxFiles > 1, addUploads), surface.exampleFiles.map(renderExample)]);
  },
};

export function renderBlock(block, index, surface) {
  const id = block.block_id ?? String(index);
  const renderElement = element => {
    const getValue = () => surface.values[id];
    const storeValue = value => (surface.values[id] = value);
    const dispatch = () => surface.onAction(block, index, element);
    const set = value => {
      storeValue(value);
      dispatch();
    };
    const label = block.label && renderText(block.label);
    return ELEMENT_RENDERERS[element.type](element, { id: `field-${id}`, label, value: getValue(), getValue, storeValue, set, dispatch, dispatches: block.dispatch_action }, surface);
  };
  switch (block.type) {
    case "rich_text":
      return el("div.block", {}, block.elements.map(renderRichText));
    case "data_visualization":
      return renderChart(block);
    case "table":
      return el("div.block.table", {}, el("table", {}, block.rows.map(row => el("tr", {}, row.map(cell => el("td", {}, cell.text))))));
    case "header":
      return el("h3", {}, renderText(block.text));
    case "divider":
      return el("hr");
    case "context":
      return el("div.context", {}, block.elements.map(element => el("span", {}, renderText(element))));
    case "section":
      return el("div.block.section", {}, el("div", {}, renderText(block.text)), block.accessory && renderElement(block.accessory));
    case "actions":
      return el("div.block.row", {}, block.elements.map(renderElement));
    case "input":
      return el("div.field", { id: `block-${id}` },
        el("label", { htmlFor: `field-${id}` }, renderText(block.label), block.optional && el("small", {}, " (optional)")),
        renderElement(block.element),
        surface.errors?.[id] && el("div.error", { role: "alert" }, surface.errors[id]),
        block.hint && el("div.context", {}, renderText(block.hint)));
  }
}
