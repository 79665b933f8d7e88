from spinloom.cli.app import main

main()
