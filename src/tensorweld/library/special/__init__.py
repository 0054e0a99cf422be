"""Special functions of real floats. Each branch of a formula gets an operand at which it is finite, so that the
branches that are not taken put no NaN into a derivative.
"""
