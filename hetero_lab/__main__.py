from hetero_lab.cli import main

main()
