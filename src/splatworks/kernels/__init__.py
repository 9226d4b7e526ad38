"""The engine's arithmetic: `formulas` holds the maths, and a back end supplies loops and memory layout."""
