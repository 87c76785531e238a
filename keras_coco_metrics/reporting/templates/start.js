// Shows the choices that were made before the page was left, unless the file has been written anew since.
choose(history.state?.page === PAGE_MARK ? history.state.choice : {});
addEventListener("pageshow", () => choose({}));
