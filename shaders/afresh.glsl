// Zero. Where HIDDEN_ZERO is more than a constant, a driver cannot tell that the zeros of two turns are the same.
// It then works out anew what follows from one, such as addresses or a row's values, and keeps none in registers.
int afresh(int turn) { return turn & HIDDEN_ZERO; }
