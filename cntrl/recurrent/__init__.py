"""The recurrent generators of Huang's talk "Controllable Text Generation: Types, Knowledge, and Logic"."""
