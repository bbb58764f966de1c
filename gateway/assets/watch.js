// Reloads a deal's page when the deal changes, so that a seller at a meetup sees the buyer accept.

const url = document.querySelector("main")?.dataset.watch ?? "";

async function watch() {
  // A reload would dismiss a passkey prompt.
  const isBusy = document.hidden || document.body.ariaBusy === "true";
  const response = isBusy ? undefined : await fetch(url, { redirect: "manual" }).catch(() => undefined);
  if (response?.status === 205 && document.body.ariaBusy !== "true") location.reload();
  else setTimeout(() => void watch(), 1500);
}

void watch();
