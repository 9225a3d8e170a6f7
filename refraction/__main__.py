from refraction.cli import main

main()
