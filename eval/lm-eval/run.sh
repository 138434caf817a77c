#!/usr/bin/env bash
# The forced-choice conditions under lm-evaluation-harness: run.sh [MODEL] [CATEGORIES]
set -euo pipefail

lm-eval run --model hf --model_args "pretrained=${1:-HuggingFaceTB/SmolLM2-135M},dtype=float32" --batch_size 16 \
  --include_path "$(python -c 'import routebench_dataset; print(routebench_dataset.lm_eval_path())')" \
  --tasks cedar_birch --metadata "{\"categories\": ${2:-10}}"
