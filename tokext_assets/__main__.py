from tokext_assets.cli.main import main

main()
