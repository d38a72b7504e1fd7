// The view as the page's address: "#NAME?first=5&last=9" for a federation, and "#?search=x" for the overview.

function currentView() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  let federation = name;
  try {
    federation = decodeURIComponent(name);
  } catch {
    // It was typed, with a percent sign of its own.
  }
  return { federation, options: Object.fromEntries(new URLSearchParams(query)) };
}

// Options without a value are left out.
const queryOf = (options) => new URLSearchParams(Object.entries(options).filter(([, value]) => value)).toString();
const addressOf = (name, options = {}) => `#${encodeURIComponent(name)}${queryOf(options) && "?"}${queryOf(options)}`;
const linkTo = (name, ...content) => Object.assign(el("a", content), { href: addressOf(name) });

function addressWith(changes) {
  const { federation, options } = currentView();
  return addressOf(federation, { ...options, ...changes });
}

// A link to this view with some options changed. `key` lets it keep the focus when its section is drawn again.
function linkWith(changes, key, ...content) {
  const link = Object.assign(el("a", content), { href: addressWith(changes) });
  link.dataset.key = key;
  return link;
}

// A whole number from an address, which anyone may have edited.
const numberIn = (text) => (/^\d{1,9}$/.test(text) ? Number(text) : 0);
