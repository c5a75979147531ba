load_from:
  - python_module:
      module_name: tokext_assets.definitions
      location_name: tokext
