"""The linear algebra, once: compress, factorise, filter, differentiate."""
