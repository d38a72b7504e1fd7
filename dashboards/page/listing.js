// The controls of a list that the service searches, sorts and pages.

const TYPING_MS = 200;

// `columns` has each column's heading, its name in the route, and whether the highest come first.
function listingOf({ search, sort, offset }, columns, limit) {
  const isKnown = columns.some(([, name]) => name === sort?.replace(/^-/, ""));
  return { search, sort: isKnown ? sort : "", offset: numberIn(offset), limit };
}

function sortedTable(columns, rows, { sort }) {
  const made = table(columns.map(([heading]) => heading), rows);
  made.querySelectorAll("th").forEach((cell, index) => {
    const [, name, highestFirst] = columns[index];
    const [first, second] = highestFirst ? [`-${name}`, name] : [name, `-${name}`];
    cell.replaceChildren(linkWith({ sort: sort === first ? second : first, offset: 0 }, name, cell.textContent));
    if (sort === first || sort === second) cell.ariaSort = sort === name ? "ascending" : "descending";
  });
  return made;
}

function pagerView({ offset, limit }, listed, matching, noun) {
  const span = listed < matching && listed > 0 && `${whole(offset + 1)} to ${whole(offset + listed)} of `;
  const before = Math.max(0, Math.min(offset, matching) - limit);
  return el(
    "p.pager",
    soft(span, counted(matching, noun)),
    offset > 0 && linkWith({ offset: before }, "previous", "Previous"),
    offset + listed < matching && linkWith({ offset: offset + limit }, "next", "Next"),
  );
}

// Keeps a search field and the address the same. A search is one step in the history, however many keys it took.
function bindSearch(input) {
  let typing = null;
  const search = () => {
    typing = null;
    location[currentView().options.search ? "replace" : "assign"](addressWith({ search: input.value, offset: 0 }));
  };
  input.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MS);
  });
  const follow = () => typing ?? (input.value = currentView().options.search ?? "");
  addEventListener("hashchange", follow);
  follow();
}
