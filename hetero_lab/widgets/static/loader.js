// anywidget takes a single module. This links ours in the browser, so that there is no build step.

export async function load(sources, entry) {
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
