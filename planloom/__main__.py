from planloom.cli import main

main()
