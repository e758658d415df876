#include "app/process_state.h"

int main() { PrintProcessState(); }
