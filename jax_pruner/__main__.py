from jax_pruner.cli import main

main()
