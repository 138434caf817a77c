task: cedar_birch_cloze
tag: cedar_birch
class: !function routebench_dataset.harness.task.CedarBirch
metadata: {version: 1}
