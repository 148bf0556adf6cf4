// The view with the export buttons, the upload of more photos and the unreadable files.

const UPLOAD_CHUNK_BYTES = 4e6;
// Kind: title, description, button text, link text.
const EXPORTS = {
  classifier: ["Classifier", "A run directory for predict, serve and export. Its model.tflite holds none of your photos.", "Save the classifier", "Download model.tflite"],
  small: ["Small classifier", "Under a megabyte, for slow phones. It learns from the classifier on your unlabelled photos, best 500 or more, in about five minutes.", "Make a small classifier", "Download model.tflite"],
  phone: ["Phone page", "One file that names the class of a photo on a phone, without a network.", "Save the phone page", "Download the page"],
  labels: ["Labels", "A table of each labelled photo's path and class, for a spreadsheet or for enroll.", "Save the labels as CSV", "Download the table"],
  sorted: ["Sorted photos", "Copies of all photos but junk, in one directory for each class, by your label or else the model's answer.", "Sort the photos"],
  survey: ["Survey", "The share of each class by directory and by date, corrected for the model's mistakes.", "Write the survey", "Download the report"],
};

function renderSaveView() {
  const isExporting = Object.values(state.exports).some((job) => job.is_running);
  const classCount = state.classes.length;
  renderIfChanged("exports", [state.exports, classCount], () => Object.entries(EXPORTS).map(([kind, [title, description, buttonText, linkText]]) => {
    const job = state.exports[kind] ?? {}, requiredClassCount = kind === "labels" ? 1 : 2;
    const link = job.path && linkText ? createElement("a", { href: buildUrl(`downloads/${kind}`), download: "" }, linkText) : null;
    const message = classCount < requiredClassCount ? `Label photos of ${kind === "labels" ? "a class" : "two classes"} first.`
      : job.error || (job.path ? `Saved in ${job.path}${job.is_outdated ? ". The labels have changed since." : ""}` : "");
    return createElement("div", { className: "card", id: `export-${kind}` },
      createElement("h3", {}, title),
      createElement("p", { className: "muted" }, description),
      job.note ? createElement("p", { role: "status" }, job.note) : null,
      createElement("output", { className: job.error ? "notice danger" : "" }, message, link),
      createElement("button", {
        className: "primary",
        disabled: isExporting || classCount < requiredClassCount,
        onclick: () => runAction(async () => { state = await sendRequest(`exports/${kind}`, {}, {}); }),
      }, job.is_running ? "Working…" : buttonText));
  }));
  const problems = getElement("problems");
  problems.hidden = !state.problem_count;
  problems.firstChild.textContent = `${formatCount(state.problem_count, "photo")} left out`;
  problems.lastChild.id = "problem-list";
  renderIfChanged("problem-list", state.problems, () => state.problems.map((text) => createElement("li", {}, text)));
}

// In chunks, because a zip may exceed the limit on one request's body.
async function uploadFile(file, reportProgress) {
  const id = createRandomId();
  for (let offset = 0; ; offset += UPLOAD_CHUNK_BYTES) {
    reportProgress(offset / (file.size || 1));
    const result = await sendRequest(`uploads/${id}`, { name: file.name, size: file.size, offset }, file.slice(offset, offset + UPLOAD_CHUNK_BYTES));
    if (offset + UPLOAD_CHUNK_BYTES >= file.size) return result;
  }
}

async function uploadFiles(files) {
  const status = getElement("upload-status"), errors = [];
  let photoCount = 0, labelCount = 0;
  getElement("choose-files").disabled = true;
  for (const [index, file] of files.entries()) {
    try {
      const result = await uploadFile(file, (share) => {
        status.textContent = `Sending ${file.name} (${index + 1} of ${files.length}): ${formatPercent(share)}`;
      });
      photoCount += result.photo_count;
      labelCount += result.label_count;
      errors.push(...result.warnings);
    } catch (error) {
      errors.push(`${file.name}: ${error.message}`);
    }
  }
  getElement("choose-files").disabled = false;
  status.textContent = [`Added ${formatCount(photoCount, "new photo")} and ${formatCount(labelCount, "label")}.`, ...errors].join(" ");
  await rescanPool();
}

function rescanPool() {
  return sendRequest("rescan", {}, {}).catch((error) => showError(error.message));
}

getElement("choose-files").onclick = () => getElement("files").click();
getElement("files").onchange = ({ target }) => {
  uploadFiles([...target.files]);
  target.value = "";
};
getElement("rescan").onclick = () => {
  getElement("upload-status").textContent = "New photos join the count at the top as they are found.";
  rescanPool();
};
