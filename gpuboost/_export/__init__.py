"""Converting models to and from the forms of other libraries."""
