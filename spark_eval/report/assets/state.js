// The UI state is stored only in the URL fragment, so Back, a reload and a shared link restore the same view.
// Controls only write the state. Everything, the controls included, is rendered from it.
// Keys: "model" and "threshold" (slider); "segment" and "of", its model (drill-down); "<table>.sort", ".filter" and ".page".
const renderers = [];
let state = new URLSearchParams();

function renderState() {
  return Promise.all(renderers.map((render) => render()));
}

function loadStateFromUrl() {
  state = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
  return renderState();
}

// Applies `changes` and renders. An empty value deletes its key. With `pushHistory`, Back undoes the change.
function updateState(changes, { pushHistory = false } = {}) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === "") state.delete(key);
    else state.set(key, value);
  }
  try {
    history[pushHistory ? "pushState" : "replaceState"](null, "", "#" + state);
  } catch {
    // A sandboxed preview cannot change its URL. The page still works from the in-memory state.
  }
  return renderState();
}

// Calls `render` with the values of `keys`, initially and whenever one of them changes.
function watchState(keys, render) {
  let renderedValues;
  renderers.push(() => {
    const values = keys.map((key) => state.get(key) ?? "");
    if (JSON.stringify(values) === renderedValues) return undefined;
    renderedValues = JSON.stringify(values);
    return render(...values);
  });
}

function initState() {
  addEventListener("popstate", loadStateFromUrl);
  addEventListener("pageshow", loadStateFromUrl);
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault(); // the default navigation would overwrite the state in the fragment
      const section = getElement(link.hash.slice(1));
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    });
  }
  return loadStateFromUrl();
}
