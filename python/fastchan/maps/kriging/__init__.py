"""The statistical model of a map, its fitting, and the fills of a grid."""
