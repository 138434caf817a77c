task: cedar_birch_gold_reversed
class: !function routebench_dataset.harness.task.CedarBirch
metadata: {version: 1}
