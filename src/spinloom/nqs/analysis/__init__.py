"""Physics read out of trained states: observables, weight profiles and scans."""
