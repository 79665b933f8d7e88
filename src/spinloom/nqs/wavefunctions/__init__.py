"""Wave functions behind one protocol: the RBM, and projected sums of pair products and networks."""
