"""What readers find, through the route: the answers that users come for."""
