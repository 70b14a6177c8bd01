from torsor.cli import main

main()
