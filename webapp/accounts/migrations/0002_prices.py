from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="connection",
            name="input_price",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="connection",
            name="output_price",
            field=models.FloatField(null=True),
        ),
    ]
