"""The binned path: one scan that counts each class in the bins of a fixed score grid."""
