from piton.cli import main

main()
