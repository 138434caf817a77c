task: cedar_birch_gold
tag: cedar_birch
class: !function routebench_dataset.harness.task.CedarBirch
metadata: {version: 1}
