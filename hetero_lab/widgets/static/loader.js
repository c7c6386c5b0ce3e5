// anywidget takes a single module, and gives up on one that needs over two seconds to load. So this
// one is tiny, and links ours only when a view is drawn. That also spares us a build step.

async function load(sources, entry) {
  const urls = new Map();
  const link = (name) => {
    if (!urls.has(name)) {
      const source = sources[name].replace(
        /from "\.\/([\w-]+\.js)";/g,
        (_, imported) => `from "${link(imported)}";`,
      );
      const blob = new Blob([source, `//# sourceURL=hetero-lab/${name}`], {
        type: "text/javascript",
      });
      urls.set(name, URL.createObjectURL(blob));
    }
    return urls.get(name);
  };
  try {
    return await import(link(entry));
  } finally {
    for (const url of urls.values()) URL.revokeObjectURL(url);
  }
}

async function render(view) {
  view.el.textContent = "Loading hetero-lab…";
  try {
    return await (await load(view.model.get("_modules"), "main.js")).render(view);
  } catch (problem) {
    view.el.textContent = `hetero-lab could not start (${problem.message}). Run the cell again.`;
    throw problem;
  }
}

export default { render };
