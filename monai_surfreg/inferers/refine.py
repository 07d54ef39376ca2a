def refine_mapping(*a): raise NotImplementedError
