// This JupyterLab extension is loaded only by `hetero-lab PATH`. It runs the workbench's cell, and
// it hides every output that an earlier start saved, because that may be about another trace.
(() => {
  const config = JSON.parse(document.getElementById("jupyter-config-data").textContent).heteroLab;
  if (!config) return;
  const STAMP = "hetero_lab_start";
  const SAVED = ".jp-Notebook .jp-CodeCell:not(.hl-current, .jp-mod-noOutputs)";
  const STYLES = `
    ${SAVED} .jp-Cell-outputWrapper { flex-direction: column; }
    ${SAVED} .jp-Cell-outputWrapper::before {
      content: "Saved output from an earlier start, perhaps of another trace. "
        "Run the cell, or click here to show or hide it.";
      padding: 4px 8px 4px 76px;
      color: var(--jp-warn-color0);
      font: var(--jp-ui-font-size1) var(--jp-ui-font-family);
      cursor: pointer;
    }
    ${SAVED} .jp-Cell-outputWrapper > * { opacity: 0.6; }
    :not(.hl-show-saved)${SAVED} .jp-Cell-outputWrapper > * { display: none; }`;

  let hasUserActed = false; // from then on, the focus and the scroll position are the user's
  for (const kind of ["keydown", "pointerdown"]) {
    addEventListener(kind, () => (hasUserActed = true), { capture: true, once: true });
  }

  const sourceOf = (cell) => cell.model.sharedModel.getSource();

  function markSavedOutputs({ content: notebook }) {
    const mark = () => {
      for (const cell of notebook.widgets) {
        cell.toggleClass("hl-current", cell.model.getMetadata(STAMP) === config.start);
      }
    };
    notebook.modelContentChanged.connect(() => queueMicrotask(mark)); // once the cells have moved
    notebook.node.addEventListener("click", ({ target }) => {
      if (target.matches(`${SAVED} .jp-Cell-outputWrapper`)) notebook.toggleClass("hl-show-saved");
    });
  }

  async function runWorkbench(panel, actions) {
    const { content: notebook, context, sessionContext } = panel;
    await context.ready;
    const text = () => JSON.stringify(notebook.widgets.map(sourceOf));
    const asOpened = text();
    await sessionContext.ready;
    // The text is compared at the last moment, so that an edit is never run.
    const isOurs = (cell) => cell.model.type === "code" && sourceOf(cell).trim() === config.cell;
    const cell = notebook.widgets.find(isOurs);
    if (!cell) return;
    if (!hasUserActed) {
      notebook.mode = "command";
      notebook.activeCellIndex = notebook.widgets.indexOf(cell);
      notebook.scrollToCell(cell, "start");
      focusWhenShown(cell);
    }
    await actions.runCells(notebook, [cell], sessionContext);
    // The user has changed nothing, so there is nothing to save or to ask about on leaving.
    if (text() === asOpened) context.model.dirty = false;
  }

  function focusWhenShown(cell) {
    const observer = new MutationObserver(() => {
      const workbench = cell.node.querySelector(".hl-root");
      if (!workbench) return;
      observer.disconnect();
      if (!hasUserActed) workbench.focus({ preventScroll: true });
    });
    observer.observe(cell.node, { childList: true, subtree: true });
  }

  const plugin = ({ INotebookTracker, NotebookActions }) => ({
    id: "hetero-lab:first-screen",
    autoStart: true,
    requires: [INotebookTracker],
    activate(app, notebooks) {
      document.head.appendChild(document.createElement("style")).textContent = STYLES;
      NotebookActions.executionScheduled.connect((_, { cell }) => {
        cell.model.setMetadata(STAMP, config.start);
      });
      notebooks.widgetAdded.connect((_, panel) => {
        markSavedOutputs(panel);
        if (panel.context.path !== config.notebook) return;
        if (!hasUserActed) app.restored.then(() => app.shell.collapseLeft());
        runWorkbench(panel, NotebookActions);
      });
    },
  });

  // JupyterLab loads an extension as a module federation container, which needs no build step.
  let shared;
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["hetero-lab"] = {
    init(scope) {
      shared = scope;
    },
    async get() {
      const [provider] = Object.values(shared["@jupyterlab/notebook"]);
      const load = await provider.get();
      return () => plugin(load());
    },
  };
})();
