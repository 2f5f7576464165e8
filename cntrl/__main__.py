from cntrl.cli import main

main()
