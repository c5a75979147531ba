"""One file a stage. Every `Stage` object in this package joins the graph; no list names them."""
