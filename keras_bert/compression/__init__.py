"""Makes a trained task faster: early exit, distillation and pruning."""
