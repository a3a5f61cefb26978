// Text only ever enters the page as text nodes.
export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// The query string selects the user, so it survives a reload and each tab has its own.
export const withUserQuery = path => path + location.search;

export async function postAction(name, body = {}) {
  const response = await fetch(withUserQuery(`/page/${name}`), { method: "POST", body: JSON.stringify(body) });
  return response.ok ? response.json() : {};
}

export async function uploadFile(name, body) {
  return (await fetch(`/page/files?name=${encodeURIComponent(name)}`, { method: "POST", body })).json();
}

export async function uploadExample(name) {
  return uploadFile(name, await (await fetch(`/examples/${name}`)).blob());
}

// `onPick` receives a promise of the uploaded files, in selection order.
export function createFilePicker(label, multiple, onPick) {
  const input = el("input", { type: "file", multiple, hidden: true });
  input.onchange = () => {
    onPick(Promise.all([...input.files].map(file => uploadFile(file.name, file))));
    input.value = "";
  };
  return [el("button", { type: "button", onclick: () => input.click() }, label), input];
}
