// The forms that only QNN's entries name.
