head: {kind: token}
training: {epochs: 4, outputs_per_step: 2, learning_rate: 0.02}
