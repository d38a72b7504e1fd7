// The carbon statement: the links to it, and the whole view of a site's token.

// Each format with its label, and the end of its file's name. The first is opened, and the others are saved.
const STATEMENT_FORMATS = [["html", "Open to print"], ["markdown", "Markdown", ".md"], ["json", "JSON", ".json"], ["model-card", "Model card", "-model-card.md"]];
const STATEMENT_MS = 30_000;

function statementLink(name, site, [format, , suffix], ...content) {
  const [route, options] = about(name, "statement", { site, format });
  const link = Object.assign(el("a.statement", content), { href: `v1/${route}?${queryOf(options)}` });
  return Object.assign(link, suffix ? { download: `${name}-statement${suffix}` } : { target: "_blank" });
}

// Without `site`, the federation's statement, or for a site's token that site's.
function statementLinks(name) {
  return el("p.controls", el("b", "Carbon statement"), STATEMENT_FORMATS.map((one) => statementLink(name, null, one, one[1])));
}

const siteStatementLink = (name, site, label) => statementLink(name, `${site.role}/${site.node}`, STATEMENT_FORMATS[0], label);

// A link cannot carry the token, so the page fetches the statement and hands it to the browser.
async function followStatement(event) {
  const link = event.target.closest?.("a.statement");
  if (!link || event.button > 1 || !(link.download || sessionStorage.getItem("token"))) return;
  event.preventDefault();
  // Opened at once, since a browser allows that only just after a click.
  const tab = !link.download && open();
  try {
    if (!link.download && !tab) throw new Error("The browser blocked its tab.");
    const reply = await request("federations/-/statement", Object.fromEntries(new URL(link.href).searchParams));
    // The new tab takes over this page's policy, under which the statement can run nothing.
    const href = URL.createObjectURL(await reply.blob());
    if (tab) tab.location = href;
    else Object.assign(el("a"), { href, download: link.download }).click();
    // An open tab needs its address for as long as it may be reloaded or printed.
    if (!tab) URL.revokeObjectURL(href);
    fill("no-statement");
  } catch (error) {
    if (tab) tab.close();
    fill("no-statement", `No statement. ${error.message}`);
  }
}

document.addEventListener("click", followStatement);
document.addEventListener("auxclick", followStatement);
addEventListener("hashchange", () => fill("no-statement"));

let ownStatement;

// Fetches the statement of a site's token, and returns a function that shows it. Such a token gets no `service`.
async function loadOwnStatement({ federation, site }) {
  if (!ownStatement || Date.now() - ownStatement.at > STATEMENT_MS) {
    try {
      const html = await (await request(...about(federation, "statement", { format: "html" }))).text();
      ownStatement = { html, at: Date.now() };
    } catch (error) {
      // The federation, the site or its energy has yet to arrive.
      if (error.status !== 400 && error.status !== 404) throw error;
      return { show: () => notice(`No statement of ${site} yet`, el("p", error.message)) };
    }
  }
  const { html, at } = ownStatement;
  const show = () => {
    showOnly("own", `${site} in ${federation}`);
    fill("own-links", statementLinks(federation));
    if (part("own-statement").srcdoc !== html) part("own-statement").srcdoc = html;
  };
  return { show, at };
}

// The frame is as high as its document, so that only the page scrolls.
part("own-statement").addEventListener("load", ({ target }) => {
  const root = target.contentDocument.documentElement;
  new ResizeObserver(() => (target.style.height = `${Math.ceil(root.getBoundingClientRect().height)}px`)).observe(root);
});
