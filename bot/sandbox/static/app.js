// The page: channels, messages and a thread, rendered from each snapshot of the workspace.
import { renderBlock, lookup, renderMrkdwn, getUserName } from "./blocks.js";
import { createComposer } from "./composer.js";
import { postAction, withUserQuery, el, uploadExample } from "./dom.js";
import { showForm } from "./form.js";

const $ = selector => document.querySelector(selector);
let workspace, eventSource, channel, thread = null, isHomeOpen = false;
// The channel and thread composers by user id, which preserve drafts.
const composers = {};

const getChannelLabel = id => (workspace.channels[id].is_im ? workspace.channels[id].name : `# ${workspace.channels[id].name}`);
const formatSize = bytes => (bytes < 1024 ** 2 ? `${Math.ceil(bytes / 1024)} KB` : `${(bytes / 1024 ** 2).toFixed(1)} MB`);

function openConversation(newChannel, newThread = null) {
  [channel, thread, isHomeOpen] = [newChannel, newThread, false];
  renderPage();
}

function editMessage({ ts, text = "" }) {
  const newText = prompt("Edit the message", el("div", {}, renderMrkdwn(text)).textContent);
  if (newText) postAction("edit", { channel, ts, text: newText });
}

function renderMessage(message, replyCount) {
  const { ts } = message;
  const surface = {
    values: {},
    onAction: (_, index, element) => postAction("click", { channel, ts, block: index, action_id: element.action_id, values: surface.values }),
  };
  const name = getUserName(message.user);
  const time = new Date(ts * 1000).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  return el("article", {},
    message.bot_id ? el("img.avatar", { src: "/static/icon.svg", alt: "" }) : el("div.avatar", {}, name[0]),
    el("div.content", {},
      el("div.byline", {}, el("b", {}, name), message.bot_id && el("span.tag", {}, "APP"), el("small", {}, time, message.only && " · Only visible to you")),
      message.blocks?.length ? message.blocks.map((block, index) => renderBlock(block, index, surface)) : el("div.block", {}, renderMrkdwn(message.text ?? "")),
      (message.files ?? []).map(file => el("a.file", { href: `/page/files/${file.id}` }, el("b", {}, `📄 ${file.name}`), el("small", {}, formatSize(file.size)))),
      replyCount > 0 && el("button.text.replies", { onclick: () => openConversation(channel, ts) }, replyCount === 1 ? "1 reply" : `${replyCount} replies`)),
    !message.only && el("div.tools", {},
      el("button", { onclick: () => openConversation(channel, message.thread_ts ?? ts) }, "Reply in thread"),
      message.user === workspace.you && [
        el("button", { onclick: () => editMessage(message) }, "Change text"),
        el("button", { onclick: () => postAction("edit", { channel, ts, text: null }) }, "Remove")],
      el("button", { onclick: () => postAction("shortcut", { channel, ts }) }, workspace.shortcut)));
}

// A message is re-rendered only when it changes, to preserve an open menu or a selection.
function renderMessageList(list, messages, countReplies, shouldAutoScroll) {
  const isScrolledToEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 80;
  const nodesByVersion = new Map([...list.children].map(node => [node.version, node]));
  const nodes = messages.map(message => {
    const version = JSON.stringify([workspace.you, message, countReplies(message)]);
    return nodesByVersion.get(version) ?? Object.assign(renderMessage(message, countReplies(message)), { version });
  });
  const hasCountChanged = nodes.length !== nodesByVersion.size;
  for (const node of nodesByVersion.values()) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, index) => list.children[index] === node || list.insertBefore(node, list.children[index] ?? null));
  if (shouldAutoScroll && (isScrolledToEnd || hasCountChanged)) list.scrollTop = list.scrollHeight;
}

function openHome() {
  [thread, isHomeOpen] = [null, true];
  postAction("home");
  renderPage();
}

function renderPage() {
  const channelMessages = workspace.messages.filter(message => message.channel === channel);
  const countReplies = parent => channelMessages.filter(message => message.thread_ts === parent.ts).length;
  const { has_bot } = workspace.channels[channel];
  $("#title").replaceChildren(isHomeOpen ? "Gradebot · Home" : getChannelLabel(channel), el("small", {}, has_bot || isHomeOpen ? "" : "Gradebot has not been invited here"));
  $("#channels").replaceChildren(...Object.keys(workspace.channels).map(id =>
    el("button", { ariaCurrent: id === channel && !isHomeOpen, onclick: () => openConversation(id) }, getChannelLabel(id))),
    el("button", { ariaCurrent: isHomeOpen, onclick: openHome }, "App Home"));
  $("#people").replaceChildren(...Object.entries(workspace.users).map(([id, name]) =>
    el("button", { ariaPressed: id === workspace.you, onclick: () => switchUser(id) }, name)));
  $("#home").hidden = !isHomeOpen;
  $("#messages").hidden = $("main .composer").hidden = isHomeOpen;
  $("#home").replaceChildren(...(workspace.home?.blocks ?? []).map((block, index) => renderBlock(block, index, {})));
  $("aside").hidden = !thread;
  renderMessageList($("#messages"), channelMessages.filter(message => !message.thread_ts), countReplies, true);
  renderMessageList($("#replies"), channelMessages.filter(message => thread && [message.ts, message.thread_ts].includes(thread)), () => 0, false);
  showForm(workspace.you, workspace.view, workspace.examples.files.map(file => file.name));
}

function renderExamples() {
  $("#commands").append(...workspace.examples.commands.map(({ title, text }) =>
    el("button", { title: text, onclick: () => (openConversation(channel, thread), postAction("type", { channel, text })) }, title, el("small", {}, text))));
  $("#files").append(...workspace.examples.files.map(({ name, text }) =>
    el("button", { onclick: async () => postAction("type", { channel, text, files: [(await uploadExample(name)).id] }) }, `📄 ${name}`)));
  $("#close-thread").onclick = () => openConversation(channel);
}

// Stays in the current channel if the new user can see it.
function initializeUser() {
  postAction("hello", { locale: navigator.language, tz: Intl.DateTimeFormat().resolvedOptions().timeZone });
  if (!workspace.channels[channel]) [channel, thread] = [Object.keys(workspace.channels)[0], null];
  const [channelComposer, threadComposer] = composers[workspace.you] ??= [
    createComposer("Type /grade or /evaluate, or attach files", () => ({ channel }), () => workspace.commands),
    createComposer("Reply", () => ({ channel, thread_ts: thread }), () => [])];
  for (const element of document.querySelectorAll(".composer")) element.remove();
  $("main").append(channelComposer);
  $("aside").append(threadComposer);
  if (isHomeOpen) postAction("home");
}

function switchUser(userId) {
  history.replaceState(null, "", `?as=${userId}`);
  subscribeToSnapshots();
}

function subscribeToSnapshots() {
  eventSource?.close();
  eventSource = new EventSource(withUserQuery("/page/changes"));
  eventSource.onerror = () => ($("#offline").hidden = false);
  eventSource.onmessage = event => {
    const previous = workspace;
    workspace = JSON.parse(event.data);
    Object.assign(lookup, { channels: workspace.channels, users: workspace.users });
    $("#offline").hidden = true;
    if (!previous) renderExamples();
    if (previous?.you !== workspace.you) initializeUser();
    renderPage();
  };
}

subscribeToSnapshots();
